// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the inline functions and macros that the os layer needs. */

#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/mm.h>
#include <linux/nsproxy.h>
#include <linux/random.h>
#include <linux/utsname.h>
#include <linux/workqueue.h>
#include <net/net_namespace.h>

#include "helper.h"

void HELPER(init_delayed_work)(struct delayed_work *work, work_func_t func,
			       struct lock_class_key *key)
{
	__INIT_WORK_KEY(&work->work, func, 0, key);
	timer_setup(&work->timer, delayed_work_timer_fn, TIMER_IRQSAFE);
}

void HELPER(queue_delayed_work)(struct delayed_work *work, unsigned long delay)
{
	queue_delayed_work(system_dfl_wq, work, delay);
}

/* Copies the host name of the initial UTS namespace. */
void HELPER(host_name)(char *name, size_t size)
{
	strscpy(name, init_utsname()->nodename, size);
}

u64 SAFE_HELPER(get_random_u64)(void)
{
	return get_random_u64();
}

bool SAFE_HELPER(caller_is_net_admin)(bool audited)
{
	return audited ? capable(CAP_NET_ADMIN) : capable_noaudit(CAP_NET_ADMIN);
}

/* Whether the task is in the Unix group gid. Only the task itself replaces its credentials. */
bool SAFE_HELPER(caller_in_egroup)(u32 gid)
{
	return in_egroup_p(make_kgid(&init_user_ns, gid));
}

/*
 * Returns the cookie of the task's network namespace, or 0 if it is exiting and has none.
 * Only the task itself replaces its namespaces.
 */
u64 SAFE_HELPER(caller_net_cookie)(void)
{
	return current->nsproxy ? current->nsproxy->net_ns->net_cookie : 0;
}

/* Whether any byte of the range is in an executable mapping of the current task. */
bool SAFE_HELPER(caller_can_execute)(u64 address, u64 length)
{
	struct mm_struct *mm = current->mm;
	unsigned long start = untagged_addr(address), end;
	struct vm_area_struct *vma;

	VMA_ITERATOR(iterator, mm, start);

	if (!mm || !length || check_add_overflow(start, length, &end))
		return false;

	guard(mmap_read_lock)(mm);
	for_each_vma_range(iterator, vma, end)
		if (vma->vm_flags & VM_EXEC)
			return true;
	return false;
}
