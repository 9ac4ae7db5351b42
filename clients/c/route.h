/* Finding which of several daemons is the active one. Requests go only on a connection whose daemon has said so.
 * Private to the client. */
#ifndef SOMSTREAM_ROUTE_H
#define SOMSTREAM_ROUTE_H

#include "link.h"

/* Leaves `link->route` NULL if `link->endpoints` is only one. */
int somstream_route_open(somstream_link *link);
void somstream_route_close(somstream_link *link);

/* Searches, without waiting, if the line is closed or the call has been slow. Returns -1 with a fault, 1 if the
 * line was closed or replaced, and otherwise 0. */
int somstream_route_tend(somstream_link *link);

/* If a search finds no daemon to be active, notes a fault that says how each is. */
void somstream_route_note_vacancy(somstream_link *link);

/* For the end of each call. */
void somstream_route_end_search(somstream_link *link);

#endif
