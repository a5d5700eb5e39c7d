/* catalogue.h: reads descriptions of cards. */
#pragma once

#include "engine/backend/card.h"

/* `text` is "none", or a list with commas of [COUNTx]CARD[@GB/s], where CARD is a well-known name or a size. Letter
 * case, spaces and "RTX" do not matter. Sets all but free_bytes and link_gb_s. */
bool catalogue_read(struct card cards[], int *n, int most, const char *text, struct error *err);
