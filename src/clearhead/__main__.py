from clearhead.cli import main

main()
