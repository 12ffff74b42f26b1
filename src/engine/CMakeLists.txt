target_sources(cleat_engine PRIVATE
	engine.c hmem.c post.c progress.c route.c settings.c task.c validate.c
	core/channel.c core/completion.c core/completion_queue.c core/counter.c core/order.c
	core/peer_map.c core/queue.c core/stats.c
	data/buffer.c data/copy.c data/stage.c data/tuner.c
	device/ipc.c device/staged.c device/stream.c
	msg/backlog.c msg/match.c msg/match_queues.c msg/receive.c msg/send.c
	msg/unexpected.c
	peer/connect.c peer/departure.c peer/failure.c
	rma/atomic.c rma/device.c rma/direct.c rma/initiator.c rma/mr.c rma/mr_table.c rma/target.c
	rndv/device.c rndv/net.c rndv/receive.c rndv/send.c rndv/shared.c
	wait/progress_set.c wait/standby.c wait/yield_policy.c)
