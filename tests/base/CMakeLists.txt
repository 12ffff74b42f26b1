cleat_test(settings SOURCES settings.c LIBRARIES cleat)
