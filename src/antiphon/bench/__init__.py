"""`antiphon bench`: speed and quality on this machine, beside a peer. Needs the extra antiphon[bench]."""
