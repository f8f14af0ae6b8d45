#!/bin/bash
# flux: --job-name=start-stop
# flux: --nodes=2
# flux: --time-limit=10m
# Add your site's queue and bank. Submit with: flux batch start-stop.sh

omnistat-lite start

# Any number of your own lines
flux run --nodes=2 sleep 2
flux run --nodes=2 sleep 3

omnistat-lite stop

# This also works later, on a login node, where it costs no node-hours.
omnistat-lite report --pdf report.pdf
