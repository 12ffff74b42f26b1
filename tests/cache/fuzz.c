/* The model as a libFuzzer target. */
#include "cache/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	model_run(bytes, len, len && bytes[len - 1] & 0x80 ? 2 : 1);
	return 0;
}
