"""SBC with no sampling: the truth's place along one direction of the density. The workers' side."""
