// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the inline functions and macros that the os layer needs. */

#include <linux/workqueue.h>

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
