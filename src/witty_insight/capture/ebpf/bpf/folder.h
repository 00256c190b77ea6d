/* The working directory of the current process. No helper gives a path to these kinds of program. */
#pragma once
#include "output.h"

#define FOLDER_SIZE (2 * KB)
#define NAME_SIZE 256
#define FOLDER_DEPTH 48

struct qstr {
    const char *name;
} RELOCATED;

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
} RELOCATED;

struct vfsmount {
    struct dentry *mnt_root;
} RELOCATED;

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
} RELOCATED;

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
} RELOCATED;

struct fs_struct {
    struct path root;
    struct path pwd;
} RELOCATED;

/* Sends the names from the folder up to the root, each ended by a NUL. A path that is too long is not sent. */
SEPARATE int send_folder(u64 pid)
{
    struct task_struct *task = current_task();
    struct fs_struct *fs = KERNEL_FIELD(task, fs);
    u64 inset = KERNEL_OFFSETOF(struct mount, mnt);
    struct dentry *root = KERNEL_FIELD(fs, root.dentry), *at = KERNEL_FIELD(fs, pwd.dentry);
    struct mount *root_mount = (void *)KERNEL_FIELD(fs, root.mnt) - inset;
    struct mount *mount = (void *)KERNEL_FIELD(fs, pwd.mnt) - inset;
    if (ring_query(&ring, RING_UNREAD) > PAYLOAD_ROOM)
        return 0;
    struct record *record = ring_reserve(&ring, sizeof(*record) + FOLDER_SIZE + NAME_SIZE, 0);
    if (!record)
        return 0;
    *record = (struct record){.key = {.pid = pid}, .kind = FOLDER};
    /* Kept in the record, where the verifier does not follow its value from one round to the next. */
    volatile u32 *size = &record->size;
    for (int depth = 0; depth < FOLDER_DEPTH; depth++) {
        if (at == root && mount == root_mount) {
            ring_submit(record, RING_NO_WAKEUP);
            return 0;
        }
        if (at == KERNEL_FIELD(mount, mnt.mnt_root)) {
            at = KERNEL_FIELD(mount, mnt_mountpoint);
            mount = KERNEL_FIELD(mount, mnt_parent);
            continue;
        }
        char *to = (char *)(record + 1) + (*size & (FOLDER_SIZE - 1));
        *size += read_kernel_text(to, NAME_SIZE, KERNEL_FIELD(at, d_name.name));
        if (*size >= FOLDER_SIZE)
            break;
        at = KERNEL_FIELD(at, d_parent);
    }
    ring_discard(record, RING_NO_WAKEUP);
    return 0;
}
