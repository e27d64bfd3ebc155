#: needs volume
echo started >>/data/starts
wc -l </data/starts
