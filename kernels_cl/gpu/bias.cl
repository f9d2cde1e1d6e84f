#ifdef LOAD_BIAS
#define WITH_BIAS(sum, feature) ((sum) + LOAD_BIAS(BIAS_AT(feature)))
#else
#define WITH_BIAS(sum, feature) (sum)
#endif
