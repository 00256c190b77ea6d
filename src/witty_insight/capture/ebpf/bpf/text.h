/* Looks for short texts in a process's memory. A text is a word: up to 8 bytes, the first one lowest. */
#pragma once
#include "kernel.h"

#define BLOCK 32
#define SEARCHED_BLOCKS 171 /* About 4 KB. */

#define EACH_BYTE(part, text)                                                                        \
    (part(text, 0) | part(text, 1) | part(text, 2) | part(text, 3) | part(text, 4) | part(text, 5) | \
     part(text, 6) | part(text, 7))
#define BYTE(text, at) ((u64)(u8)(text "\0\0\0\0\0\0\0")[at] << 8 * at)
#define BYTE_MASK(text, at) (at < sizeof(text) - 1 ? 0xFFull << 8 * at : 0)
#define CASE_BIT(text, at) (BYTE(text, at) >> 8 * at >= 'a' ? 0x20ull << 8 * at : 0)
#define WORD(text) EACH_BYTE(BYTE, text)
#define MASK(text) EACH_BYTE(BYTE_MASK, text)

#define STARTS(word, text) (((word) & MASK(text)) == WORD(text))
/* Where the text is, or -1. Its small letters match capitals too. */
#define FIND(from, size, text) find(from, size, WORD(text), MASK(text) & ~EACH_BYTE(CASE_BIT, text))

/* The first 8 bytes at an address, padded with zeros if there are fewer. */
INLINE u64 first_word(u64 from, u64 size)
{
    u64 word = 0;
    asm volatile("" : "+r"(size));
    if (size > sizeof(word))
        size = sizeof(word);
    read_user(&word, size, (void *)from);
    return word;
}

SEPARATE int find_in_block(u64 from, u64 size, u64 word, u64 mask)
{
    u64 block[BLOCK / 8] = {};
    asm volatile("" : "+r"(size));
    if (size > BLOCK)
        size = BLOCK;
    read_user(block, size, (void *)from);
    u64 window = block[0];
    for (int at = 0; at < BLOCK - 8; at++) {
        if (!((window ^ word) & mask))
            return at;
        window = window >> 8 | (u64)((u8 *)block)[at + 8] << 56;
    }
    return -1;
}

SEPARATE int find(u64 from, u64 size, u64 word, u64 mask)
{
    for (int start = 0; start < SEARCHED_BLOCKS * (BLOCK - 8) && start < size; start += BLOCK - 8) {
        int at = find_in_block(from + start, size - start, word, mask);
        if (at >= 0)
            return start + at;
    }
    return -1;
}
