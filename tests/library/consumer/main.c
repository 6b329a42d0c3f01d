// A C program that keeps a list across a collection.
#include <harrow/harrow.h>
#include <stdio.h>

typedef struct Node {
  struct Node* next;
  long number;
} Node;

int main(void) {
  const uint32_t slots[] = {offsetof(Node, next)};
  const harrow_type* type = harrow_define_type(&(harrow_layout){
      .size = sizeof(harrow_layout), .fixed_bytes = sizeof(Node), .fixed_slots = slots, .fixed_slot_count = 1});
  if (!type || harrow_start(NULL) != HARROW_OK || harrow_enter() != HARROW_OK) return 1;
  Node* list = NULL;
  for (long number = 0; number < 1000; ++number) {
    Node* node = harrow_allocate(type, 0);
    if (!node) return 1;
    node->number = number;
    harrow_store(&node->next, list);
    list = node;
  }
  if (harrow_collect(2) != HARROW_OK) return 1;
  long sum = 0;
  for (; list; list = list->next) sum += list->number;
  printf("kept %ld\n", sum);
  harrow_leave();
  return harrow_stop() != HARROW_OK;
}
