/* jobs.h: the columns in which `queue` and `top` show jobs. */
#pragma once

#include "client/dsctl/table.h"

extern const struct column jobs_unfinished[], jobs_finished[];
