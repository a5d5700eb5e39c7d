/* request.h: from options and files to the parameters of a job. */
#pragma once

#include "client/dsctl/option.h"
#include "client/json.h"

#define REQUEST_FILE_VERSION 1 /* of a saved conversation */

/* Options that are the parameters of the same name, with "_" for "-". */
extern const struct option_row request_chat_options[], request_sampling_options[], request_job_options[];

struct request_key {
    char text[32];
};
struct request_key request_key(const struct option_row *row);

/* Sets the parameters that those options give. */
void request_apply_options(json_object *request, const struct args *args);
/* Gives `request` each of the parameters that it lacks. */
void request_add_missing(json_object *request, json_object *defaults);
/* Where the protocol wants JSON text and a person wrote the JSON itself, spells it out. */
void request_spell_json(json_object *request);

/* A file of messages, as a new request: an array, or an object of parameters that has one. */
json_object *request_load(const char *path, struct error *err);
bool request_save(json_object *request, const char *path, struct error *err);

json_object *request_messages(json_object *request); /* made if need be; borrowed */
json_object *request_add_message(json_object *request, const char *role, struct str content); /* borrowed */
/* The system message that opens the conversation, or NULL. Setting it to nothing removes it. */
json_object *request_system(json_object *request);
void request_set_system(json_object *request, struct str content);
