// Pack filters that are not constant, as in training, the way that conv.cl reads them.

#include "cpu/panel.cl"

#define PANELS CEIL_DIVIDE(FEATURES, PANEL_WIDTH)

kernel TASK void pack_filters(PARAMETERS) {
    EACH_OF_SHARE(task, GROUPS * PANELS * TAPS) {
        long tap = task % TAPS, feature = task / TAPS % PANELS * PANEL_WIDTH, group = task / TAPS / PANELS;
        pack_panel((global floatv *)packed + task * CHANNELS * VECTORS, VECTORS,
                   filters + FILTER_OFFSET(group, feature, tap), CHANNEL_STRIDE, FEATURE_STRIDE,
                   CHANNELS, FEATURES - feature);
    }
}
