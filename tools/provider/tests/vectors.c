// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Checks the encoder against the reference bytes of list entries, in the file that it is given. */

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../encode.h"

#define HEX_SIZE (2 * CXI_SLOT_SIZE + 1)

static void encode(const char *kind, uint16_t pte, uint64_t key, uint16_t vni,
		   struct cxiv_buffer buffer, char hex[HEX_SIZE])
{
	union cxiv_slot slot;
	struct cxiv_words w;
	int error = 0;

	memset(&slot, 0xff, sizeof(slot));
	memset(&w, 0xff, sizeof(w));
	if (!strcmp(kind, "recv"))
		cxiv_encode_receive(&w, pte, vni, buffer);
	else if (!strcmp(kind, "region"))
		error = cxiv_encode_region(&w, pte, key, vni, CXI_LE_OP_PUT | CXI_LE_OP_GET, buffer);
	else if (!strcmp(kind, "unlink"))
		cxiv_encode_unlink(&w, pte, key);
	else
		errx(EXIT_FAILURE, "unknown kind %s", kind);

	if (error) {
		snprintf(hex, HEX_SIZE, "%s", error == EOPNOTSUPP ? "EOPNOTSUPP" : strerror(error));
		return;
	}

	cxiv_store(&slot, &w);
	for (size_t i = 0; i < sizeof(slot); i++)
		snprintf(hex + 2 * i, 3, "%02x", ((uint8_t *)&slot)[i]);
}

int main(int argc, char **argv)
{
	char line[512], kind[16], expected[HEX_SIZE], got[HEX_SIZE];
	FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
	unsigned int rows = 0, pte, vni;
	struct cxiv_buffer buffer;
	uint64_t key;

	if (!file || !fgets(line, sizeof(line), file))
		errx(EXIT_FAILURE, "give a file of vectors");

	while (fgets(line, sizeof(line), file)) {
		rows++;
		if (sscanf(line, "%15s %x %" SCNx64 " %" SCNx64 " %x %" SCNx64 " %" SCNx64 " %128s",
			   kind, &pte, &buffer.lkey64, &key, &vni, &buffer.start, &buffer.length,
			   expected) != 8)
			errx(EXIT_FAILURE, "row %u is malformed", rows);

		encode(kind, pte, key, vni, buffer, got);
		if (strcmp(got, expected))
			errx(EXIT_FAILURE, "row %u:\n%s, not\n%s", rows, got, expected);
	}

	printf("%u rows match\n", rows);
	return EXIT_SUCCESS;
}
