/* The few kernel definitions that the program uses, so that building it needs no headers. Linux 5.10 has all. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
/* The verifier checks such a function once, however often it is called. Its arguments must be numbers.
 * A chain of calls may have 8 frames and 512 bytes of stack. */
#define SEPARATE __attribute__((noinline))

/* libbpf reads a map's definition from the types of its members. */
#define MAP(name, kind, entries, key_type, value_type) \
    struct {                                           \
        int (*type)[kind];                             \
        int (*max_entries)[entries];                   \
        key_type *key;                                 \
        value_type *value;                             \
    } name SEC(".maps")

enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_LRU_HASH = 9, MAP_TRIE = 11, MAP_RINGBUF = 27 };
enum { RING_NO_WAKEUP = 1, RING_FORCE_WAKEUP = 2 };
enum { IF_ABSENT = 1, ALREADY_THERE = -17, IN_PROGRESS = -115 };
enum { RING_UNREAD = 0 };

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
/* Older kernels, 6.1 among them, return the errors of these two in 32 bits, without extending the sign. */
static int (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static int (*const map_delete)(void *map, const void *key) = (void *)3;
static u64 (*const current_pid_tgid)(void) = (void *)14;
static long (*const read_packet)(const void *packet, u32 offset, void *to, u32 size) = (void *)26;
static struct task_struct *(*const current_task)(void) = (void *)35;
static u64 (*const current_cgroup_id)(void) = (void *)80;
static long (*const read_user)(void *to, u32 size, const void *from) = (void *)112;
static long (*const read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const read_user_text)(void *to, u32 size, const void *from) = (void *)114;
static long (*const read_kernel_text)(void *to, u32 size, const void *from) = (void *)115;
static u64 (*const boot_ns)(void) = (void *)125;
static void *(*const ring_reserve)(void *ring, u64 size, u64 flags) = (void *)131;
static void (*const ring_submit)(void *record, u64 flags) = (void *)132;
static void (*const ring_discard)(void *record, u64 flags) = (void *)133;
static u64 (*const ring_query)(void *ring, u64 what) = (void *)134;

/* libbpf moves each access to these to where the running kernel has the field (CO-RE). */
#define RELOCATED __attribute__((preserve_access_index))

typedef struct {
    int counter;
} RELOCATED atomic_t;

struct signal_struct {
    atomic_t live;
    int group_exit_code;
    u64 sum_sched_runtime, cutime, cstime;
    unsigned long maxrss, cmaxrss;
} RELOCATED;

struct mm_struct {
    unsigned long arg_start;
    unsigned long arg_end;
    unsigned long env_start;
    unsigned long env_end;
    struct file *exe_file;
} RELOCATED;

struct super_block {
    u32 s_dev;
} RELOCATED;

struct inode {
    u16 i_mode;
    u32 i_nlink;
    unsigned long i_ino;
    long long i_size;
    u32 i_generation;
    struct super_block *i_sb;
} RELOCATED;

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
} RELOCATED;

struct file {
    struct path f_path;
    u32 f_mode;
    struct inode *f_inode;
    void *private_data;
} RELOCATED;

typedef struct {
    u32 val;
} RELOCATED kuid_t;

struct cred {
    kuid_t uid;
    kuid_t euid;
} RELOCATED;

struct ns_common {
    unsigned int inum;
} RELOCATED;

struct pid_namespace {
    struct ns_common ns;
} RELOCATED;

struct upid {
    int nr;
    struct pid_namespace *ns;
} RELOCATED;

struct pid {
    unsigned int level;
    struct upid numbers[];
} RELOCATED;

struct sched_entity {
    u64 sum_exec_runtime;
} RELOCATED;

struct task_struct {
    struct sched_entity se;
    int pid;
    int tgid;
    int exit_code;
    u64 start_boottime;
    struct task_struct *group_leader;
    struct cred *cred;
    struct pid *thread_pid;
    struct signal_struct *signal;
    struct mm_struct *mm;
    struct fs_struct *fs;
    struct files_struct *files;
    struct css_set *cgroups;
} RELOCATED;

#define KERNEL_FIELD(pointer, field)                           \
    ({                                                         \
        __typeof__((pointer)->field) found;                    \
        read_kernel(&found, sizeof(found), &(pointer)->field); \
        found;                                                 \
    })

#define KERNEL_HAS(field) __builtin_preserve_field_info(field, 2)
#define KERNEL_OFFSETOF(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define KERNEL_SIZEOF(type) __builtin_preserve_type_info(*(type *)0, 1)
