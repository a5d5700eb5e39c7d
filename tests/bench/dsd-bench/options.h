/* options.h: dsd-bench's command line. */
#pragma once

#include "engine/backend/link.h"

#define MAX_STREAMS 64
#define MAX_RUNS 99

/* Choices are the values of their enums. */
struct options {
    const char *model; /* NULL: a synthetic one */
    int layers, experts, share_of, sum_us;
    int tp, layer_split, link;
    int hosted_layers, stream_rows; /* as in struct hosting */
    int gpus[MAX_RANKS], n_gpus;
    int device, gpu, threads, cpu_level, activations, kv, in_place;
    int prompt, chunk, decode, depth, streams, runs, dense;
    int json, help, version;
};

bool options_parse(struct options *options, int argc, char **argv, struct error *err);
void options_print_help(void);
/* The word that stands for the value of a flag with choices. */
const char *options_choice(const struct options *options, const char *flag);
