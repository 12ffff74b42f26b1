cleat_test(shared SOURCES regions.c LIBRARIES cleat)
