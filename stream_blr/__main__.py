from stream_blr.cli import main

main()
