/* Follows the watched cgroups by their paths, since a service manager makes a service's cgroup anew at each start.
 *
 * A new cgroup is judged before any process can be in it. Neither program reads a process's memory. */
#pragma once
#include "cgroup.h"

struct path_step {
    u32 from;
    char name[NAME_SIZE];
};

/* The paths to the watched cgroups: from a place and a name to the next place. */
MAP(cgroup_paths, MAP_HASH, 1024, struct path_step, u32);

/* It is 0 for a cgroup of version 1, which has ids of its own. */
INLINE u64 id_of(struct cgroup *cgroup)
{
    struct cgroup_root *root = KERNEL_FIELD(cgroup, root);
    struct kernfs_node *node = KERNEL_FIELD(cgroup, kn);
    return KERNEL_FIELD(root, hierarchy_id) ? 0 : KERNEL_FIELD(node, id);
}

SEC("tp_btf/cgroup_mkdir")
int on_new_cgroup(u64 *arguments)
{
    struct cgroup *cgroup = (void *)arguments[0];
    u64 id = id_of(cgroup), parent = id_of((struct cgroup *)KERNEL_FIELD(cgroup, self.parent));
    u32 *place = map_lookup(&cgroups, &parent);
    if (place && *place != WATCHED) {
        struct path_step step = {*place};
        struct kernfs_node *node = KERNEL_FIELD(cgroup, kn);
        read_kernel_text(step.name, NAME_SIZE, KERNEL_FIELD(node, name));
        place = map_lookup(&cgroup_paths, &step);
    }
    if (place && map_update(&cgroups, &id, place, 0))
        count_untracked();
    return 0;
}

SEC("tp_btf/cgroup_rmdir")
int on_cgroup_end(u64 *arguments)
{
    u64 id = id_of((void *)arguments[0]);
    map_delete(&cgroups, &id);
    return 0;
}
