// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the inline functions and macros that the os layer needs. */

#include <linux/capability.h>
#include <linux/cgroup.h>
#include <linux/cred.h>
#include <linux/dma-mapping.h>
#include <linux/ethtool.h>
#include <linux/if_arp.h>
#include <linux/kobject.h>
#include <linux/mm.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <linux/random.h>
#include <linux/rtnetlink.h>
#include <linux/scatterlist.h>
#include <linux/sched/signal.h>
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

struct workqueue_struct *SAFE_HELPER(alloc_unbound_workqueue)(u32 user, u8 max_active)
{
	return alloc_workqueue("cxiverbs-%u", WQ_UNBOUND, max_active, user);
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

/* Whether the task's cgroup in the unified hierarchy, or one above it, has this id. */
bool SAFE_HELPER(caller_in_cgroup)(u64 id)
{
#ifdef CONFIG_CGROUPS
	guard(rcu)();
	for (struct cgroup *cgroup = task_dfl_cgroup(current); cgroup; cgroup = cgroup_parent(cgroup))
		if (cgroup_id(cgroup) == id)
			return true;
#endif
	return false;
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

/* Whether the task still has the credentials with which the file was opened. */
bool HELPER(caller_has_file_credentials)(const struct file *file)
{
	return file->f_cred == current_cred();
}

bool SAFE_HELPER(caller_can_do_mlock)(void)
{
	return can_do_mlock();
}

/* Whether the task may have that many pages pinned in all. */
bool SAFE_HELPER(caller_may_pin)(s64 pages)
{
	return pages <= rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT || capable(CAP_IPC_LOCK);
}

s64 HELPER(pinned_vm_add)(struct mm_struct *mm, s64 pages)
{
	return atomic64_add_return(pages, &mm->pinned_vm);
}

void SAFE_HELPER(cond_resched)(void)
{
	cond_resched();
}

int HELPER(sg_alloc_table_from_pages)(struct sg_table *table, struct page **pages,
				      unsigned int count, struct device *dev)
{
	unsigned int max_segment = min_t(size_t, dma_max_mapping_size(dev), UINT_MAX);

	return sg_alloc_table_from_pages_segment(table, pages, count, 0, (size_t)count * PAGE_SIZE,
						 max_segment, GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
}

/* Makes an area one of page frames, which its fault operation maps. */
void HELPER(vma_set_pfnmap)(struct vm_area_struct *vma, const struct vm_operations_struct *ops,
			    void *data)
{
	vm_flags_set(vma, VM_PFNMAP);
	vma->vm_ops = ops;
	vma->vm_private_data = data;
}

vm_fault_t HELPER(vmf_insert_io)(struct vm_fault *vmf, unsigned long pfn)
{
	return vmf_insert_pfn_prot(vmf->vma, vmf->address, pfn,
				   pgprot_decrypted(pgprot_noncached(vmf->vma->vm_page_prot)));
}

vm_fault_t HELPER(vmf_insert_memory)(struct vm_fault *vmf, struct page *page)
{
	return vmf_insert_pfn(vmf->vma, vmf->address, page_to_pfn(page));
}

/* Sets up a zeroed attribute that anyone may read. */
void HELPER(kobj_attribute_init)(struct kobj_attribute *attr, const char *name,
				 ssize_t (*show)(struct kobject *, struct kobj_attribute *, char *))
{
	sysfs_attr_init(&attr->attr);
	attr->attr.name = name;
	attr->attr.mode = 0444;
	attr->show = show;
}

int HELPER(sysfs_create_file)(struct kobject *kobj, const struct kobj_attribute *attr)
{
	return sysfs_create_file(kobj, &attr->attr);
}

void HELPER(sysfs_remove_file)(struct kobject *kobj, const struct kobj_attribute *attr)
{
	sysfs_remove_file(kobj, &attr->attr);
}

struct kernfs_node *HELPER(sysfs_get_dirent)(struct kobject *kobj, const char *name)
{
	return kobj->sd ? sysfs_get_dirent(kobj->sd, name) : NULL;
}

/* Returns the cookie of the network namespace with this inode number, or 0. */
u64 SAFE_HELPER(net_cookie_by_inode)(u32 inode)
{
	struct net *net;

	guard(rcu)();
	for_each_net_rcu(net)
		if (net->ns.inum == inode)
			return net->net_cookie;
	return 0;
}

/* Returns the inode number of the network namespace with this cookie, or 0. */
u32 SAFE_HELPER(net_inode_by_cookie)(u64 cookie)
{
	struct net *net;

	guard(rcu)();
	for_each_net_rcu(net)
		if (net->net_cookie == cookie)
			return net->ns.inum;
	return 0;
}

/*
 * The rest is a network interface that only shows a link, with its speed as its private data. The
 * kernel crate's bindings have no definition of struct net_device.
 */

static netdev_tx_t link_netdev_xmit(struct sk_buff *skb, struct net_device *dev)
{
	dev_core_stats_tx_dropped_inc(dev);
	dev_kfree_skb_any(skb);
	return NETDEV_TX_OK;
}

static int link_netdev_settings(struct net_device *dev, struct ethtool_link_ksettings *settings)
{
	settings->base.speed = READ_ONCE(*(u32 *)netdev_priv(dev));
	settings->base.duplex = DUPLEX_FULL;
	return 0;
}

static void link_netdev_setup(struct net_device *dev)
{
	static const struct net_device_ops ops = { .ndo_start_xmit = link_netdev_xmit };
	static const struct ethtool_ops ethtool_ops = {
		.get_link = ethtool_op_get_link,
		.get_link_ksettings = link_netdev_settings,
	};

	dev->netdev_ops = &ops;
	dev->ethtool_ops = &ethtool_ops;
	dev->type = ARPHRD_VOID;
	dev->flags = IFF_NOARP;
	dev->priv_flags |= IFF_NO_QUEUE;
	dev->addr_len = ETH_ALEN;
	dev->addr_assign_type = NET_ADDR_SET;
}

/* The name is shorter than IFNAMSIZ. */
struct net_device *HELPER(link_netdev_alloc)(struct device *parent, const char *name)
{
	struct net_device *dev = alloc_netdev(sizeof(u32), name, NET_NAME_ENUM, link_netdev_setup);

	if (dev)
		SET_NETDEV_DEV(dev, parent);
	return dev;
}

void HELPER(link_netdev_show)(struct net_device *dev, const u8 *address, u32 speed, bool carrier)
{
	WRITE_ONCE(*(u32 *)netdev_priv(dev), speed);
	rtnl_lock();
	dev_addr_set(dev, address);
	call_netdevice_notifiers(NETDEV_CHANGEADDR, dev);
	if (carrier)
		netif_carrier_on(dev);
	else
		netif_carrier_off(dev);
	rtnl_unlock();
}

int HELPER(link_netdev_open)(struct net_device *dev)
{
	int error;

	rtnl_lock();
	error = dev_open(dev, NULL);
	rtnl_unlock();
	return error;
}
