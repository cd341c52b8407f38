from tabgrove.cli import main

main()
