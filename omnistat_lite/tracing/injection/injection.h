/* The library that CUDA's driver loads into a traced process. It sums what CUPTI reports, and sends the sums
   to the node's collector. injection.c runs it, finding.c finds CUPTI, sums.c adds up, and sender.c sends. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "old_glibc.h"

#define SECOND_NS UINT64_C(1000000000)
#define MAX_GPUS 32
#define MAX_NAME_BYTES 8192

typedef struct {
    uint64_t start, end; /* Unix time in nanoseconds */
} Span;

typedef enum { KERNEL, COLLECTIVE, COPY, BUSY } Kind;

/* finding.c */
void *find_cupti(void);
void *driver_function(const char *name);

/* sums.c. The caller holds one lock around these. */
bool sums_open(void);
void sums_add(Kind kind, uint32_t gpu, const char *name, Span span);
void sums_drop(uint64_t records);
void sums_note(const char *text);
void sums_settle(void);
void sums_to_outbox(void);
size_t outbox_peek(char *into, size_t room);
void outbox_remove(size_t bytes);

/* sender.c. Only the library's own thread calls this. It returns false if the message was not taken. */
bool send_message(const char *message, size_t bytes, int patience_ms);
void sender_open(const char *address_prefix);
