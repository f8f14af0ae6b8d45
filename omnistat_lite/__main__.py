from omnistat_lite.cli import main

main()
