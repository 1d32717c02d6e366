<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="image/x-whole-slide">
    <comment>Whole-slide image</comment>
    <glob pattern="*.svs" weight="60"/>
    <glob pattern="*.ndpi" weight="60"/>
    <glob pattern="*.mrxs" weight="60"/>
    <glob pattern="*.scn" weight="60"/>
    <glob pattern="*.bif" weight="60"/>
    <glob pattern="*.vms" weight="60"/>
    <glob pattern="*.vmu" weight="60"/>
    <glob pattern="*.svslide" weight="60"/>
    <glob pattern="*.czi" weight="60"/>
    <glob pattern="*.avs" weight="60"/>
    <glob pattern="*.qptiff" weight="60"/>
  </mime-type>
</mime-info>
