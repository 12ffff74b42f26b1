cleat_test(link SOURCES link.c LIBRARIES cleat_engine)
cleat_test(bare SOURCES bare.c LIBRARIES cleat_engine)
