/* Sends the path of the current process's cgroup, which names its container. */
#pragma once
#include "folder.h"

#define CGROUP_DEPTH 12
/* Kernels have the cpuset and cpu controllers, or cpu and cpuacct, first. Every engine uses the second. */
#define CONTROLLER_OF_VERSION_1 1

struct kernfs_node {
    const char *name;
    u64 id;
} RELOCATED;

struct cgroup_root {
    int hierarchy_id;
} RELOCATED;

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
} RELOCATED;

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
    struct cgroup_root *root;
} RELOCATED;

struct css_set {
    struct cgroup_subsys_state *subsys[CONTROLLER_OF_VERSION_1 + 1];
    struct cgroup *dfl_cgrp;
} RELOCATED;

SEPARATE int send_cgroup(void)
{
    struct process *process = current_process();
    if (!process || ring_query(&ring, RING_UNREAD) > PAYLOAD_ROOM)
        return 0;
    struct task_struct *task = current_task();
    struct css_set *set = KERNEL_FIELD(task, cgroups);
    struct cgroup *at = KERNEL_FIELD(set, dfl_cgrp);
    if (!KERNEL_FIELD(at, self.parent)) {
        struct cgroup_subsys_state *controller = KERNEL_FIELD(set, subsys[CONTROLLER_OF_VERSION_1]);
        at = KERNEL_FIELD(controller, cgroup);
    }
    struct record *record = ring_reserve(&ring, sizeof(*record) + FOLDER_SIZE + NAME_SIZE, 0);
    if (!record)
        return 0;
    *record = (struct record){.key = {.pid = process->pid}, .kind = CGROUP};
    volatile u32 *size = &record->size;
    for (int depth = 0; depth < CGROUP_DEPTH && at && *size < FOLDER_SIZE; depth++) {
        struct kernfs_node *node = KERNEL_FIELD(at, kn);
        *size += read_kernel_text((char *)(record + 1) + (*size & (FOLDER_SIZE - 1)), NAME_SIZE, KERNEL_FIELD(node, name));
        /* A cgroup begins with its own state. */
        at = (struct cgroup *)KERNEL_FIELD(at, self.parent);
    }
    ring_submit(record, unhurried(OF_RING));
    return 0;
}
