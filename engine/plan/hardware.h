/* hardware.h: the cards and the host that a plan may use, whether found or described. Opening a card takes a moment and
 * some of its memory, so cards are surveyed only as far as they are asked for. */
#pragma once

#include "engine/backend/card.h"
#include "engine/backend/team.h"

/* { 0 } is this machine as it is now. */
struct hardware_options {
    bool idle;         /* this machine, as if nothing used its memory */
    const char *cards; /* another machine: "5xA40", "3060,12GiB@504" or "none" */
    /* Each of these is 0 unless it was given: */
    uint64_t ram_bytes;
    double link_gb_s, ram_gb_s;
};

struct hardware {
    struct hardware_options given;
    const struct team_options *bounds; /* its `gpus`, or else the cards from its `gpu` on */
    uint64_t ram_bytes;                /* that are free, within the cgroup's limit */
    double ram_gb_s;                   /* the peak; assumed unless it was given */
    int threads;
    uint64_t unforeseen_bytes; /* that an open card has turned out to lack, and plans on paper then leave of each */
    struct card cards[MAX_RANKS], described[MAX_RANKS];
    int n_cards, n_described;
    int n_asked;          /* the usable cards, and those that were passed over */
    struct error no_more; /* why there are no more cards, once that is known */
};

/* Borrows `bounds`. */
bool hardware_open(struct hardware *hw, const struct hardware_options *given, const struct team_options *bounds,
                   struct error *err);
/* Whether its devices can be opened, and then have the memory that is planned for. */
bool hardware_is_live(const struct hardware *hw);
/* Looks until it knows n cards. False if there are fewer. */
bool hardware_survey(struct hardware *hw, int n);
/* Leaves no trace on the cards that were surveyed and are not among these. */
void hardware_release(const struct hardware *hw, const struct card kept[], int n_kept);
