// Pack filters that are not constant, as in training, the way that conv.cl reads them.

#include "cpu/panel.cl"

#define PANELS CEIL_DIVIDE(FEATURES, PANEL_WIDTH)

kernel TASK void pack_filters(PARAMETERS) {
    EACH_OF_SHARE(task, GROUPS * PANELS * TAPS) {
        long tap = task % TAPS, panel = task / TAPS;
        long group = panel / PANELS, feature = panel % PANELS * PANEL_WIDTH;
        Matrix part = {filters + FILTER_OFFSET(group, feature, tap), CHANNEL_STRIDE,
                       FEATURE_STRIDE};
        global floatv *target = (global floatv *)packed + task * CHANNELS * VECTORS;
        pack_panel(target, part, CHANNELS, FEATURES - feature);
    }
}
