#!/usr/bin/env bash
# Adds this bundle to the user's application menu, and lets it open slides. Run it again after moving the folder.
set -euo pipefail
folder=$(cd "$(dirname "$0")" && pwd)
share=${XDG_DATA_HOME:-$HOME/.local/share}
mkdir -p "$share/applications" "$share/mime/packages"
entry=$(<"$folder/vicinity.desktop")
printf '%s\n' "${entry//@FOLDER@/"$folder"}" >"$share/applications/vicinity.desktop"
cp "$folder/vicinity-slides.xml" "$share/mime/packages/"
if command -v update-mime-database >/dev/null; then update-mime-database "$share/mime"; fi
if command -v update-desktop-database >/dev/null; then update-desktop-database "$share/applications"; fi
echo "Vicinity is in the application menu."
