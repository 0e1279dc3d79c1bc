from otelmw.cli import main

raise SystemExit(main())
