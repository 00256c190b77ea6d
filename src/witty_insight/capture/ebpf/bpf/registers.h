/* All that depends on the machine. A uprobe's context is the saved registers, in the order of ptrace's ABI. */
#pragma once
#include "kernel.h"

#if defined(MACHINE_x86_64)
#define ARG1(registers) (registers)[14]
#define ARG2(registers) (registers)[13]
#define ARG3(registers) (registers)[12]
#define ARG4(registers) (registers)[11]
#define ARG5(registers) (registers)[9]
#define RESULT(registers) (registers)[10]
#define STACK(registers) (registers)[19]
#define POPPED_BY_RETURN 8
#define ARGUMENTS_IN_REGISTERS 6
/* Go passes the words of arguments and of results in the same registers. */
#define GO_WORD1(registers) (registers)[10]
#define GO_WORD2(registers) (registers)[5]
#define GO_WORD3(registers) (registers)[11]
#define GOROUTINE(registers) (registers)[1]
struct pt_regs {
    unsigned long orig_ax, di, si, dx, r10, r8, cs;
} RELOCATED;
#define CALL_NUMBER(saved) (saved)->orig_ax
#define CALL_ARGUMENTS(saved) {(saved)->di, (saved)->si, (saved)->dx, (saved)->r10}
#define CALL_FIFTH(saved) (saved)->r8
#define IS_64_BIT(saved) ((u16)(saved)->cs != 0x23)
enum { READ = 0, WRITE = 1, READV = 19, WRITEV = 20, SENDFILE = 40, SENDTO = 44, RECVFROM = 45, SENDMSG = 46 };
enum { RECVMSG = 47, RECVMMSG = 299, SENDMMSG = 307, PREADV2 = 327, PWRITEV2 = 328, MMAP = 9, CONNECT = 42 };
enum { OPENAT = 257, OPENAT2 = 437, PWRITE = 18, PWRITEV = 296, SPLICE = 275, COPY_FILE_RANGE = 326, TRUNCATE = 76 };
enum { FTRUNCATE = 77, FALLOCATE = 285, RENAMEAT = 264, RENAMEAT2 = 316, MKDIRAT = 258, UNLINKAT = 263, LINKAT = 265 };
enum { SYMLINKAT = 266, MKNODAT = 259, OPEN = 2, CREAT = 85, RENAME = 82, MKDIR = 83, RMDIR = 84, UNLINK = 87 };
enum { LINK = 86, SYMLINK = 88, MKNOD = 133, STAT = 4, LSTAT = 6, ACCESS = 21, FSTATAT = 262, STATX = 332 };
enum { FACCESSAT = 269 };
#elif defined(MACHINE_aarch64)
#define ARG1(registers) (registers)[0]
#define ARG2(registers) (registers)[1]
#define ARG3(registers) (registers)[2]
#define ARG4(registers) (registers)[3]
#define ARG5(registers) (registers)[4]
#define RESULT(registers) (registers)[0]
#define STACK(registers) (registers)[31]
#define POPPED_BY_RETURN 0
#define ARGUMENTS_IN_REGISTERS 8
#define GO_WORD1(registers) (registers)[0]
#define GO_WORD2(registers) (registers)[1]
#define GO_WORD3(registers) (registers)[2]
#define GOROUTINE(registers) (registers)[28]
struct pt_regs {
    u64 regs[31];
    u64 pstate;
    u64 orig_x0;
    int syscallno;
} RELOCATED;
#define CALL_NUMBER(saved) (saved)->syscallno
#define CALL_ARGUMENTS(saved) {(saved)->orig_x0, (saved)->regs[1], (saved)->regs[2], (saved)->regs[3]}
#define CALL_FIFTH(saved) (saved)->regs[4]
#define IS_64_BIT(saved) (!((saved)->pstate & 0x10))
enum { OPENAT = 56, OPENAT2 = 437, PWRITE = 68, PWRITEV = 70, SPLICE = 76, COPY_FILE_RANGE = 285, TRUNCATE = 45 };
enum { FTRUNCATE = 46, FALLOCATE = 47, RENAMEAT = 38, RENAMEAT2 = 276, MKDIRAT = 34, UNLINKAT = 35, LINKAT = 37 };
enum { SYMLINKAT = 36, MKNODAT = 33, FSTATAT = 79, STATX = 291, FACCESSAT = 48 };
/* This machine has no such calls. */
enum { OPEN = 1 << 20, CREAT, RENAME, MKDIR, RMDIR, UNLINK, LINK, SYMLINK, MKNOD, STAT, LSTAT, ACCESS };
enum { READ = 63, WRITE = 64, READV = 65, WRITEV = 66, SENDFILE = 71, SENDTO = 206, RECVFROM = 207 };
enum { SENDMSG = 211, RECVMSG = 212, RECVMMSG = 243, SENDMMSG = 269, PREADV2 = 286, PWRITEV2 = 287, MMAP = 222 };
enum { CONNECT = 203 };
#else
#error "define MACHINE_x86_64 or MACHINE_aarch64"
#endif
