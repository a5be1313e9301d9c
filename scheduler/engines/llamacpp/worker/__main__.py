from scheduler.engines.llamacpp.worker.loop import main

main()
