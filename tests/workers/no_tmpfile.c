/* For LD_PRELOAD: rejects O_TMPFILE, as gVisor's tmpfs does. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>

int reject_tmpfile(const char *path, int flags, mode_t mode) __asm__("open64");

int reject_tmpfile(const char *path, int flags, mode_t mode) {
  if ((flags & O_TMPFILE) != O_TMPFILE) return openat(AT_FDCWD, path, flags, mode);
  errno = EOPNOTSUPP;
  return -1;
}
