// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A dma-buf exporter that moves and revokes its buffer, which udmabuf never does. */

#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/dma-resv.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "exporter.h"

#define VACATED 0xdd

/* The reservation lock of the dma-buf protects this. */
struct buffer {
	u8 *memory;
	u8 *other;
	bool revoked;
};

static struct sg_table *map(struct dma_buf_attachment *attachment,
			    enum dma_data_direction direction)
{
	struct buffer *buffer = attachment->dmabuf->priv;
	struct sg_table *table;

	if (buffer->revoked)
		return ERR_PTR(-ENODEV);

	table = kzalloc_obj(*table);
	if (table && !sg_alloc_table(table, 1, GFP_KERNEL)) {
		sg_set_buf(table->sgl, buffer->memory, EXPORTER_SIZE);
		if (!dma_map_sgtable(attachment->dev, table, direction, 0))
			return table;
		sg_free_table(table);
	}
	kfree(table);
	return ERR_PTR(-ENOMEM);
}

static void unmap(struct dma_buf_attachment *attachment, struct sg_table *table,
		  enum dma_data_direction direction)
{
	dma_unmap_sgtable(attachment->dev, table, direction, 0);
	sg_free_table(table);
	kfree(table);
}

/* An importer must follow the buffer instead. */
static int pin(struct dma_buf_attachment *attachment)
{
	return -EOPNOTSUPP;
}

static void unpin(struct dma_buf_attachment *attachment)
{
}

static void free_buffer(struct buffer *buffer)
{
	kfree(buffer->memory);
	kfree(buffer->other);
	kfree(buffer);
}

static void release(struct dma_buf *dmabuf)
{
	free_buffer(dmabuf->priv);
}

static const struct dma_buf_ops buffer_ops = {
	.map_dma_buf = map,
	.unmap_dma_buf = unmap,
	.pin = pin,
	.unpin = unpin,
	.release = release,
};

static int exporter_open(struct inode *inode, struct file *file)
{
	struct buffer *buffer = kzalloc_obj(*buffer);
	struct dma_buf *dmabuf = ERR_PTR(-ENOMEM);
	DEFINE_DMA_BUF_EXPORT_INFO(info);

	if (!buffer)
		return -ENOMEM;

	buffer->memory = kzalloc(EXPORTER_SIZE, GFP_KERNEL);
	buffer->other = kmalloc(EXPORTER_SIZE, GFP_KERNEL);
	info.ops = &buffer_ops;
	info.size = EXPORTER_SIZE;
	info.flags = O_RDWR;
	info.priv = buffer;
	if (buffer->memory && buffer->other) {
		memset(buffer->other, VACATED, EXPORTER_SIZE);
		dmabuf = dma_buf_export(&info);
	}
	if (IS_ERR(dmabuf)) {
		free_buffer(buffer);
		return PTR_ERR(dmabuf);
	}
	file->private_data = dmabuf;
	return 0;
}

static int exporter_release(struct inode *inode, struct file *file)
{
	dma_buf_put(file->private_data);
	return 0;
}

/* The caller does not move the buffer meanwhile. */
static ssize_t exporter_read(struct file *file, char __user *to, size_t size, loff_t *offset)
{
	struct dma_buf *dmabuf = file->private_data;
	struct buffer *buffer = dmabuf->priv;

	return simple_read_from_buffer(to, size, offset, buffer->memory, EXPORTER_SIZE);
}

static int move(struct buffer *buffer)
{
	if (memchr_inv(buffer->other, VACATED, EXPORTER_SIZE))
		return -EIO;

	memcpy(buffer->other, buffer->memory, EXPORTER_SIZE);
	swap(buffer->memory, buffer->other);
	memset(buffer->other, VACATED, EXPORTER_SIZE);
	return 0;
}

static long exporter_ioctl(struct file *file, unsigned int command, unsigned long unused)
{
	struct dma_buf *dmabuf = file->private_data;
	struct buffer *buffer = dmabuf->priv;
	int result = 0;

	if (command == EXPORTER_EXPORT) {
		get_dma_buf(dmabuf);
		result = dma_buf_fd(dmabuf, O_CLOEXEC);
		if (result < 0)
			dma_buf_put(dmabuf);
		return result;
	}
	if (command != EXPORTER_MOVE && command != EXPORTER_REVOKE)
		return -ENOTTY;

	dma_resv_lock(dmabuf->resv, NULL);
	dma_buf_invalidate_mappings(dmabuf);
	if (command == EXPORTER_MOVE)
		result = move(buffer);
	else
		buffer->revoked = true;
	dma_resv_unlock(dmabuf->resv);
	return result;
}

static const struct file_operations exporter_fops = {
	.owner = THIS_MODULE,
	.open = exporter_open,
	.release = exporter_release,
	.read = exporter_read,
	.unlocked_ioctl = exporter_ioctl,
};

static struct miscdevice exporter = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "cxi-test-exporter",
	.fops = &exporter_fops,
};
module_misc_device(exporter);

MODULE_IMPORT_NS("DMA_BUF");
MODULE_DESCRIPTION("A dma-buf exporter that moves and revokes its buffer, for tests");
MODULE_LICENSE("Dual BSD/GPL");
