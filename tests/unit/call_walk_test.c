#include "base/array.h"
#include "cuda/call_walk.h"
#include "cuda/driver.h"
#include "unit.h"

#define MOVED 0x1000
#define UNKNOWN_ID 63

static bool move(struct call_walk *walk, const struct argument_ref *ref)
{
    if (ref->role == REF_STRUCT)
        return walk_members(walk, ref);
    if (ref->role != REF_HANDLE && ref->role != REF_ADDRESS)
        return false;
    field_store(ref->value, field_number(ref->value) + MOVED);
    return true;
}

/* The second round comes after the walk has learnt which attributes are plain. */
static void only_the_handles_and_addresses_of_attributes_are_visited(void **state)
{
    (void)state;
    for (int round = 0; round < 2; round++) {
        CUlaunchAttribute attributes[] = {
            {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {2, 0, 1}},
            {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, .value.programmaticEvent.event = (void *)1},
            {CU_LAUNCH_ATTRIBUTE_PRIORITY, .value.priority = 3},
            {CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
             .value.accessPolicyWindow.base_ptr = (void *)4},
        };
        struct call_walk walk = {.visit = move};
        assert_true(walk_launch_attributes(&walk, attributes, COUNT_OF(attributes)));
        assert_int_equal(attributes[0].value.clusterDim.x, 2);
        assert_ptr_equal(attributes[1].value.programmaticEvent.event, MOVED + 1);
        assert_int_equal(attributes[2].value.priority, 3);
        assert_ptr_equal(attributes[3].value.accessPolicyWindow.base_ptr, MOVED + 4);
    }
}

static void an_attribute_that_cannot_be_described_stops_the_walk(void **state)
{
    (void)state;
    static const int ids[] = {CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, UNKNOWN_ID,
                              UNKNOWN_ID + 1 + CU_LAUNCH_ATTRIBUTE_PRIORITY};
    for (size_t i = 0; i < 2 * COUNT_OF(ids); i++) {
        CUlaunchAttribute attributes[] = {{.id = CU_LAUNCH_ATTRIBUTE_PRIORITY},
                                          {.id = ids[i % COUNT_OF(ids)]}};
        struct call_walk walk = {.visit = move};
        assert_false(walk_launch_attributes(&walk, attributes, COUNT_OF(attributes)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_handles_and_addresses_of_attributes_are_visited),
        cmocka_unit_test(an_attribute_that_cannot_be_described_stops_the_walk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
