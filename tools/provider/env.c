// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * The SLINGSHOT_* variables. Each is a list whose items are separated by a
 * comma, by spaces or by both. A numeric item is a number, in decimal or with
 * 0x in hexadecimal, or a range of two.
 */

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "env.h"

#define VNIS		"SLINGSHOT_VNIS"
#define SERVICES	"SLINGSHOT_SVC_IDS"
#define DEVICES		"SLINGSHOT_DEVICES"

#define SPACES		" \t\r\n"
#define NOT_LISTED	UINT64_MAX

static const char *skip_spaces(const char *text)
{
	return text + strspn(text, SPACES);
}

/* Returns what follows the separator after an item, or NULL if neither that nor the end does. */
static const char *skip_separator(const char *text)
{
	const char *next = skip_spaces(text);

	if (*next == ',') {
		next = skip_spaces(next + 1);
		return *next ? next : NULL;
	}
	return next != text || !*next ? next : NULL;
}

/* Reads a number from 1 to max. Returns what follows it, or NULL. */
static const char *parse_number(const char *text, uint32_t max, uint64_t *value)
{
	bool hex = text[0] == '0' && tolower((unsigned char)text[1]) == 'x';
	char *end;

	/* strtoull() would also take a sign, and a bare 0x as 0. */
	if (!isdigit((unsigned char)text[0]))
		return NULL;

	*value = strtoull(text, &end, hex ? 16 : 10);
	return *value >= 1 && *value <= max ? end : NULL;
}

/* Returns how many numbers a list has, or 0 if it is malformed, and gives the one at position. */
static uint64_t parse_numbers(const char *text, uint32_t max, uint64_t position, uint32_t *value)
{
	uint64_t count = 0, first, last;

	for (text = skip_spaces(text); *text;) {
		text = parse_number(text, max, &first);
		if (!text)
			return 0;

		last = first;
		if (*skip_spaces(text) == '-')
			text = parse_number(skip_spaces(skip_spaces(text) + 1), max, &last);
		if (!text || last < first)
			return 0;

		if (position >= count && position - count <= last - first)
			*value = first + (position - count);
		count += last - first + 1;

		text = skip_separator(text);
		if (!text)
			return 0;
	}
	return count;
}

/* Workload managers write cxi0 for cxi_0. */
static bool names_device(const char *item, size_t length, const char *device)
{
	static const char prefix[] = "cxi";
	size_t skip = strlen(prefix);

	if (length > skip && !strncmp(item, prefix, skip) && !strncmp(device, prefix, skip)) {
		device += skip + (device[skip] == '_' && item[skip] != '_');
		item += skip;
		length -= skip;
	}
	return strlen(device) == length && !strncmp(item, device, length);
}

/* Returns how many devices a list has, or 0 if it is malformed, and gives the position of ours. */
static uint64_t parse_devices(const char *text, const char *device, uint64_t *position)
{
	uint64_t count = 0;
	size_t length;

	*position = NOT_LISTED;
	for (text = skip_spaces(text); *text; count++) {
		for (length = 0; text[length]; length++)
			if (!isalnum((unsigned char)text[length]) && !strchr("_-.", text[length]))
				break;
		if (!length)
			return 0;

		if (*position == NOT_LISTED && names_device(text, length, device))
			*position = count;

		text = skip_separator(text + length);
		if (!text)
			return 0;
	}
	return count;
}

static int refuse(struct cxiv_selection *selection, const char *variable, const char *problem)
{
	selection->variable = variable;
	selection->problem = problem;
	return EINVAL;
}

int cxiv_select_from_env(const char *device, struct cxiv_selection *selection)
{
	const char *services = getenv(SERVICES);
	const char *devices = getenv(DEVICES);
	const char *vnis = getenv(VNIS);
	uint64_t num_devices = 1, num_services, position = 0;

	*selection = (struct cxiv_selection){};

	if (vnis && !parse_numbers(vnis, UINT16_MAX, 0, &selection->vni))
		return refuse(selection, VNIS, "is not a list of VNIs from 1 to 65535");

	if (devices)
		num_devices = parse_devices(devices, device, &position);
	if (!num_devices)
		return refuse(selection, DEVICES, "is not a list of device names");

	if (!services)
		return 0;

	num_services = parse_numbers(services, UINT32_MAX, position, &selection->service_id);
	if (!num_services)
		return refuse(selection, SERVICES, "is not a list of service ids");
	if (num_services != num_devices)
		return refuse(selection, SERVICES, "must have one id for each device in " DEVICES);
	if (position == NOT_LISTED && !vnis)
		return refuse(selection, DEVICES, "does not list this device");
	return 0;
}
