/* The paths of folders and files, as the current process sees them. No helper gives a path to these kinds of program. */
#pragma once
#include "scope.h"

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

struct fs_struct {
    struct path root;
    struct path pwd;
} RELOCATED;

INLINE struct fs_struct *current_folders(void)
{
    struct task_struct *task = current_task();
    return KERNEL_FIELD(task, fs);
}

/* Sends a text from user memory, then the names from a `struct path` up to the root, each ended by a NUL. `received`
 * is the size of the text, `sent` the thread, and `handle` the detail. Returns 0 if there is no room for it all. */
SEPARATE int send_path(u64 kind, u64 path, u64 text, u64 detail)
{
    struct process *process = current_process();
    u64 unread = ring_query(&ring, RING_UNREAD);
    if (!process || unread > (kind == FOLDER ? PAYLOAD_ROOM : EFFECT_ROOM))
        return 0;
    struct record *record = ring_reserve(&ring, sizeof(*record) + FOLDER_SIZE + NAME_SIZE, 0);
    if (!record)
        return 0;
    *record = (struct record){
        .key = {.image = process->started_ns, .handle = detail, .pid = process->pid},
        .connection = {.sent = (u32)current_pid_tgid()},
        .at_ns = boot_ns(),
        .kind = kind,
    };
    /* Kept in the record, where the verifier does not follow its value from one round to the next. */
    volatile u32 *size = &record->size;
    if (text)
        record->connection.received = *size = read_user_text(record + 1, FOLDER_SIZE, (void *)text);
    struct fs_struct *fs = current_folders();
    u64 inset = KERNEL_OFFSETOF(struct mount, mnt);
    struct dentry *root = KERNEL_FIELD(fs, root.dentry), *at = KERNEL_FIELD((struct path *)path, dentry);
    struct mount *root_mount = (void *)KERNEL_FIELD(fs, root.mnt) - inset;
    struct mount *mount = (void *)KERNEL_FIELD((struct path *)path, mnt) - inset;
    for (int depth = 0; depth < FOLDER_DEPTH && *size < FOLDER_SIZE; depth++) {
        struct dentry *top = KERNEL_FIELD(mount, mnt.mnt_root), *above = KERNEL_FIELD(at, d_parent);
        struct mount *outer = KERNEL_FIELD(mount, mnt_parent);
        /* A file may lie outside the root, as when a sandbox keeps a descriptor across its pivot_root. Its path
         * then starts where there is no way further up. */
        u64 off_root = ((u64)at ^ (u64)root) | ((u64)mount ^ (u64)root_mount);
        if (!off_root || (at == top ? outer == mount : above == at)) {
            ring_submit(record, unread >= WAKE_AT ? RING_FORCE_WAKEUP : unhurried(OF_RING));
            return 1;
        }
        if (at == top) {
            at = KERNEL_FIELD(mount, mnt_mountpoint);
            mount = outer;
            continue;
        }
        char *to = (char *)(record + 1) + (*size & (FOLDER_SIZE - 1));
        *size += read_kernel_text(to, NAME_SIZE, KERNEL_FIELD(at, d_name.name));
        at = above;
    }
    ring_discard(record, RING_NO_WAKEUP);
    return 0;
}

INLINE void send_folder(void)
{
    send_path(FOLDER, (u64)&current_folders()->pwd, 0, 0);
}
