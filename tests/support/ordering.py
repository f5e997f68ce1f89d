"""What fixtures/objects/ordering.c prints, on the test driver as on a GPU."""

ORDERS = {
    "streams": "legacy held, second held, values 1 8, released 1, value 7",
    "events": "event 600, second held, released 1, value 1",
    "markers": "event 600, released 1, value 0",
    "words": "second held, value 1",
    "copies": "pageable 1, pinned 3",
    "kernels": "value 2, stashed 1",
}
