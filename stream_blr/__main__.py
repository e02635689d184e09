from stream_blr.commands import main

main()
