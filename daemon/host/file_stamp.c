#include "host/file_stamp.h"

#include "base/clock.h"
#include "privsep/build_id.h"
#include "proto/util/hash.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

static uint64_t time_ns(struct statx_timestamp time)
{
	return (uint64_t)time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

bool file_stamp_read(int fd, struct file_stamp *stamp, uint64_t *modified)
{
	struct statfs system;
	struct build_id id;
	struct statx file;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &file) < 0 ||
	    fstatfs(fd, &system) < 0)
		return false;
	*modified = time_ns(file.stx_mtime);
	*stamp = (struct file_stamp){
		.device = system.f_type == OVERLAYFS_SUPER_MAGIC
				  ? 0
				  : makedev(file.stx_dev_major, file.stx_dev_minor),
		.born = file.stx_mask & STATX_BTIME ? time_ns(file.stx_btime) : 0,
		.content = build_id_from_file(fd, &id) ? hash_bytes(file.stx_size, id.bytes, id.size)
						       : hash_word(file.stx_size, *modified),
		.inode = (uint32_t)file.stx_ino,
	};
	return true;
}

/* The kernel puts a probe on the file below an overlay. All containers of one image share that file, yet each
 * shows it with a device of its own. There the time of birth stands in for the device, or else the content.
 */
bool file_stamp_same_file(const struct file_stamp *a, const struct file_stamp *b)
{
	if (a->inode != b->inode || a->born != b->born)
		return false;
	return a->device && b->device ? a->device == b->device : a->born || a->content == b->content;
}
