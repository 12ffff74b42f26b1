/* What this process writes to standard error between two calls. */
#ifndef TESTS_SUPPORT_OUTPUT_H
#define TESTS_SUPPORT_OUTPUT_H

void output_capture(void);

/* Ends the capture, if there is one. The text lasts until the next call. */
const char *output_release(void);

/* Ends it, and checks that it was one line with both texts in it. */
void expect_one_line(const char *peer, const char *cause);

#endif
