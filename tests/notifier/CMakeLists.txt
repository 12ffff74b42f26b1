cleat_test(notifier SOURCES notifier.c LIBRARIES test_space LABELS guest)
