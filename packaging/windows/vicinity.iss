; An installer for the bundle, for Inno Setup 6. Untested. After build.py: iscc packaging\windows\vicinity.iss
[Setup]
AppName=Vicinity
AppVerName=Vicinity
DefaultDirName={autopf}\Vicinity
PrivilegesRequired=lowest
ArchitecturesInstallIn64BitMode=x64compatible
ChangesAssociations=yes
LicenseFile=..\..\LICENSE
SetupIconFile=..\..\build\vicinity.ico
OutputDir=..\..\dist
OutputBaseFilename=Vicinity-setup

[Files]
Source: "..\..\dist\Vicinity\*"; DestDir: "{app}"; Flags: recursesubdirs ignoreversion

[Icons]
Name: "{autoprograms}\Vicinity"; Filename: "{app}\Vicinity.exe"

[Registry]
Root: HKA; Subkey: "Software\Classes\Vicinity.Slide"; ValueType: string; ValueData: "Whole-slide image"; Flags: uninsdeletekey
Root: HKA; Subkey: "Software\Classes\Vicinity.Slide\DefaultIcon"; ValueType: string; ValueData: "{app}\Vicinity.exe,0"
Root: HKA; Subkey: "Software\Classes\Vicinity.Slide\shell\open\command"; ValueType: string; ValueData: """{app}\Vicinity.exe"" ""%1"""
Root: HKA; Subkey: "Software\Classes\.svs\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.ndpi\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.mrxs\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.scn\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.bif\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.vms\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.vmu\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.svslide\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.czi\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.avs\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\.qptiff\OpenWithProgids"; ValueType: string; ValueName: "Vicinity.Slide"; Flags: uninsdeletevalue
