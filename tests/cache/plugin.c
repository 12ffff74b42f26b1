/* Draws the static library into a module, which then exports its calls. */
#include <cleat/cache.h>

__typeof__(&cleat_cache_open) const plugin_open = cleat_cache_open;
