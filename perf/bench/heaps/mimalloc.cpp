// Sends the program's new and delete to mimalloc.
#include <mimalloc-new-delete.h>
