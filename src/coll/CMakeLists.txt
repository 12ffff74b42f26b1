target_sources(cleat_engine PRIVATE
	atomic_op.c coll.c crowd.c halving.c mailbox.c move.c reduce.c sleep.c steps.c team.c tree.c)
