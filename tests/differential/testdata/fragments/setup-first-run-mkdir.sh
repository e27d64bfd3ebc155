#: needs home private
[ -e ~/.ready ] || { mkdir ~/.cupy; touch ~/.ready; }
