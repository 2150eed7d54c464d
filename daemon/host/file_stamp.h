/* Tells the files that user probes sit on apart, and notices when one is overwritten. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct file_stamp {
	uint64_t device;  /* 0 on overlayfs */
	uint64_t born;	  /* when the file was made, or 0 */
	uint64_t content; /* a hash that changes when its code may have */
	uint32_t inode;	  /* the low half of the number; overlayfs may change the rest */
};

/* `*modified` is on the wall clock. */
bool file_stamp_read(int fd, struct file_stamp *stamp, uint64_t *modified);

/* Whether a probe on one of the two also fires in the other. */
bool file_stamp_same_file(const struct file_stamp *a, const struct file_stamp *b);
