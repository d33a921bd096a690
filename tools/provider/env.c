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
#include "names.h"

#define VNIS		"SLINGSHOT_VNIS"
#define SERVICES	"SLINGSHOT_SVC_IDS"
#define DEVICES		"SLINGSHOT_DEVICES"

#define SPACES		" \t\r\n"
#define DIGITS		"0123456789"
#define NOT_LISTED	UINT64_MAX

#define AMBIGUOUS	"may have a thousands separator: drop that, or the zero after it"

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

/*
 * Parses a list of numbers and ranges, and gives the number at position. Returns how many
 * numbers it has, or 0 if it is malformed.
 */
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

/*
 * Whether a list has what may be one number with a thousands separator, such as
 * 4,096. Such a number has at most high_digits before the separator.
 */
static bool has_digit_group(const char *text, size_t high_digits)
{
	for (size_t at = 0; text[at]; at++) {
		size_t digits = strspn(text + at, DIGITS);
		const char *separator = text + at + digits;

		if ((at && isalnum((unsigned char)text[at - 1])) || !digits || digits > high_digits)
			continue;
		if ((*separator == ',' || *separator == ' ') && separator[1] == '0' &&
		    strspn(separator + 1, DIGITS) == 3 && !isalpha((unsigned char)separator[4]))
			return true;
	}
	return false;
}

/* What SLINGSHOT_DEVICES says about one NIC. */
struct device_list {
	uint64_t count;		/* of all the names; 0 if the list is malformed */
	uint64_t position;	/* of the NIC's, or NOT_LISTED */
	bool repeated;
	bool unknown;		/* one is neither a NIC of this machine nor like cxi0 */
};

/* Parses SLINGSHOT_DEVICES, and finds the position of device in it. */
static struct device_list parse_devices(const char *text, const struct cxiv_nics *nics,
					const char *device)
{
	struct device_list list = { .position = NOT_LISTED };

	for (text = skip_spaces(text); *text; list.count++) {
		size_t length = strcspn(text, "," SPACES), number;
		char name[CXIV_NAME_SIZE] = {};
		const struct cxiv_nic *nic;

		if (!length || length >= sizeof(name))
			return (struct device_list){};
		memcpy(name, text, length);

		nic = cxiv_find_nic(nics, name);
		if (!nic) {
			list.unknown |= !cxiv_nic_number(name, &number);
		} else if (!strcmp(nic->name, device)) {
			list.repeated = list.position != NOT_LISTED;
			list.position = list.count;
		}

		text = skip_separator(text + length);
		if (!text)
			return (struct device_list){};
	}
	return list;
}

/* Records which variable is wrong and why, and returns EINVAL. */
static int refuse(struct cxiv_selection *selection, const char *variable, const char *problem)
{
	selection->variable = variable;
	selection->problem = problem;
	return EINVAL;
}

int cxiv_select_from_env(const char *sysfs, const char *device, struct cxiv_selection *selection)
{
	const char *services = getenv(SERVICES);
	const char *devices = getenv(DEVICES);
	const char *vnis = getenv(VNIS);
	struct device_list list = { .count = 1 };
	uint64_t num_services;

	*selection = (struct cxiv_selection){};

	if (vnis && has_digit_group(vnis, 2))
		return refuse(selection, VNIS, AMBIGUOUS);
	if (vnis && !parse_numbers(vnis, UINT16_MAX, 0, &selection->vni))
		return refuse(selection, VNIS, "is not a list of VNIs from 1 to 65535");

	if (devices) {
		struct cxiv_nics nics;
		int err = cxiv_list_nics(sysfs, device, &nics);

		if (!err)
			list = parse_devices(devices, &nics, device);
		free(nics.nic);
		if (err)
			return err;
	}
	if (!list.count)
		return refuse(selection, DEVICES, "is not a list of device names");

	if (!services)
		return 0;

	/* It may be this device's name, mistyped, and then its service would go unused. */
	if (list.position == NOT_LISTED && list.unknown)
		return refuse(selection, DEVICES, "has a name that no CXI NIC of this machine has");
	if (list.repeated)
		return refuse(selection, DEVICES, "lists this device twice");
	if (has_digit_group(services, 3))
		return refuse(selection, SERVICES, AMBIGUOUS);

	num_services = parse_numbers(services, UINT32_MAX, list.position, &selection->service_id);
	if (!num_services)
		return refuse(selection, SERVICES, "is not a list of service ids");
	if (num_services != list.count)
		return refuse(selection, SERVICES, "must have one id for each device in " DEVICES);
	if (list.position == NOT_LISTED && !vnis)
		return refuse(selection, DEVICES, "does not list this device");
	return 0;
}
