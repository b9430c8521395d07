"""The instructions of the ESP32 and ESP32-S3 that Debian's assembler lacks, since it is made for the ESP8266.

A line has the mnemonic, its word with all operands zero, and the operands in order. Each operand has:

    `=` if it is written, or `+` if it is read and written
    its kind: a register file (`a`, `b`, `f`, `m`, `q`), a signed or unsigned number (`s`, `u`), or a loop's `label`
    what the field is multiplied by, and what is then added, such as `*16` or `+7`
    the bits of the word that hold the field, from its lowest

To add a vector instruction, put its line in `EMULATED`, and a function of its name in `board/xtensa/vectors.h`.
Take only those that Espressif's ESP-NN or ESP-DL run, and take the encoding from Espressif's `xtensa-overlays`.
"""

from onnx2c.verify.xtensa.encoding import encodings

# QEMU's core runs these itself.
NATIVE = encodings("""
entry                           000036    +a:8-11 u*8:12-23
retw                            000090
retw.n                          f01d
callx8                          0000e0    a:8-11
rfwo                            003400
rfwu                            003500
l32e                            090000    =a:4-7 a:8-11 u*4-64:12-15
s32e                            490000    a:4-7 a:8-11 u*4-64:12-15
loop                            008076    a:8-11 label+4:16-23
loopnez                         009076    a:8-11 label+4:16-23
loopgtz                         00a076    a:8-11 label+4:16-23
quos                            d20000    =a:12-15 a:8-11 a:4-7
quou                            c20000    =a:12-15 a:8-11 a:4-7
rems                            f20000    =a:12-15 a:8-11 a:4-7
remu                            e20000    =a:12-15 a:8-11 a:4-7
min                             430000    =a:12-15 a:8-11 a:4-7
max                             530000    =a:12-15 a:8-11 a:4-7
minu                            630000    =a:12-15 a:8-11 a:4-7
maxu                            730000    =a:12-15 a:8-11 a:4-7
salt                            720000    =a:12-15 a:8-11 a:4-7
saltu                           620000    =a:12-15 a:8-11 a:4-7
sext                            230000    =a:12-15 a:8-11 u+7:4-7
clamps                          330000    =a:12-15 a:8-11 u+7:4-7
wsr.acclo                       131000    a:4-7
rsr.acclo                       031000    =a:4-7
wsr.acchi                       131100    a:4-7
rsr.acchi                       031100    =a:4-7
ldinc                           800004    =m:12-13 +a:8-11
mula.aa.ll                      780004    a:8-11 a:4-7
mula.dd.ll                      280004    m:14 m+2:6
mula.dd.ll.ldinc                080004    =m:12-13 +a:8-11 m:14 m+2:6
mula.dd.hh                      2b0004    m:14 m+2:6
mula.dd.hh.ldinc                0b0004    =m:12-13 +a:8-11 m:14 m+2:6
mula.dd.lh                      2a0004    m:14 m+2:6
mula.dd.lh.ldinc                0a0004    =m:12-13 +a:8-11 m:14 m+2:6
mula.dd.hl                      290004    m:14 m+2:6
mula.dd.hl.ldinc                090004    =m:12-13 +a:8-11 m:14 m+2:6
mula.da.ll                      680004    m:14 a:4-7
mula.da.ll.ldinc                480004    =m:12-13 +a:8-11 m:14 a:4-7
mula.da.hh                      6b0004    m:14 a:4-7
mula.da.hh.ldinc                4b0004    =m:12-13 +a:8-11 m:14 a:4-7
mula.da.lh                      6a0004    m:14 a:4-7
mula.da.lh.ldinc                4a0004    =m:12-13 +a:8-11 m:14 a:4-7
mula.da.hl                      690004    m:14 a:4-7
mula.da.hl.ldinc                490004    =m:12-13 +a:8-11 m:14 a:4-7
lsi                             000003    =f:4-7 a:8-11 u*4:16-23
lsip                            008003    =f:4-7 +a:8-11 u*4:16-23
ssi                             004003    f:4-7 a:8-11 u*4:16-23
ssip                            00c003    f:4-7 +a:8-11 u*4:16-23
add.s                           0a0000    =f:12-15 f:8-11 f:4-7
sub.s                           1a0000    =f:12-15 f:8-11 f:4-7
mul.s                           2a0000    =f:12-15 f:8-11 f:4-7
madd.s                          4a0000    +f:12-15 f:8-11 f:4-7
mov.s                           fa0000    =f:12-15 f:8-11
wfr                             fa0050    =f:12-15 a:8-11
rfr                             fa0040    =a:12-15 f:8-11
olt.s                           4b0000    =b:12-15 f:8-11 f:4-7
movt.s                          db0000    +f:12-15 f:8-11 b:4-7
float.s                         ca0000    =f:12-15 a:8-11 u:4-7
ufloat.s                        da0000    =f:12-15 a:8-11 u:4-7
utrunc.s                        ea0000    =a:12-15 f:8-11 u:4-7
""")

# These trap, and the board's handler does what they would.
EMULATED = encodings("""
mulsh                           b20000    =a:12-15 a:8-11 a:4-7
muluh                           a20000    =a:12-15 a:8-11 a:4-7
ee.andq                         cd3004    =q:15,20-21 q:4,6-7 q:5,10-11
ee.ld.128.usar.ip               810004    =q:15,20-21 +a:4-7 s*16:8-14,22
ee.movi.32.a                    cd7104    q:15,20-21 =a:4-7 u:10-11
ee.movi.32.q                    cd3204    +q:15,20-21 a:4-7 u:10-11
ee.orq                          cd7004    =q:15,20-21 q:4,6-7 q:5,10-11
ee.src.q                        cc0304    =q:4-6 q:12-14 q:15,20-21
ee.src.q.ld.ip                  e000000e  =q:16-18 +a:4-7 s*16:8-9,23,12-13,19,24-25 +q:14-15,0 q:20-22
ee.src.q.qup                    cc0704    =q:4-6 +q:12-14 q:15,20-21
ee.srcmb.s16.qacc               cd7204    =q:15,20-21 a:4-7 u:10
ee.srs.accx                     7e1004    =a:8-11 a:4-7 u:14
ee.st.qacc_h.h.32.ip            120004    +a:4-7 s*4:8-14,22
ee.st.qacc_h.l.128.ip           0d0004    +a:4-7 s*16:8-14,22
ee.st.qacc_l.h.32.ip            1d0004    +a:4-7 s*4:8-14,22
ee.st.qacc_l.l.128.ip           0c0004    +a:4-7 s*16:8-14,22
ee.vadds.s16                    8e0064    =q:15,20-21 q:8-10 q:11-12,14
ee.vadds.s16.ld.incp            e0200d0e  =q:19,24-25 +a:4-7 =q:16-18 q:14-15,0 q:23,12-13
ee.vadds.s16.st.incp            e408000e  q:20-22 +a:4-7 =q:16-18 q:14-15,0 q:23,12-13
ee.vadds.s32                    8e0074    =q:15,20-21 q:8-10 q:11-12,14
ee.vcmp.gt.s32                  8e00d4    =q:15,20-21 q:8-10 q:11-12,14
ee.vcmp.lt.s16                  8e00f4    =q:15,20-21 q:8-10 q:11-12,14
ee.vcmp.lt.s32                  8e2004    =q:15,20-21 q:8-10 q:11-12,14
ee.vcmp.lt.s8                   8e2014    =q:15,20-21 q:8-10 q:11-12,14
ee.vld.128.ip                   830004    =q:15,20-21 +a:4-7 s*16:8-14,22
ee.vld.128.xp                   8d2004    =q:15,20-21 +a:4-7 a:8-11
ee.vld.h.64.ip                  880004    +q:15,20-21 +a:4-7 s*8:8-14,22
ee.vld.h.64.xp                  8d6004    +q:15,20-21 +a:4-7 a:8-11
ee.vld.l.64.ip                  890004    +q:15,20-21 +a:4-7 s*8:8-14,22
ee.vld.l.64.xp                  8d3004    +q:15,20-21 +a:4-7 a:8-11
ee.vldbc.16                     cd7304    =q:15,20-21 a:4-7
ee.vldbc.32                     cd7704    =q:15,20-21 a:4-7
ee.vldbc.32.ip                  820004    =q:15,20-21 +a:4-7 s*4:8-14,22
ee.vldbc.32.xp                  8d1004    =q:15,20-21 +a:4-7 a:8-11
ee.vldbc.8                      cd3b04    =q:15,20-21 a:4-7
ee.vmax.s32                     8e2034    =q:15,20-21 q:8-10 q:11-12,14
ee.vmax.s8                      8e2044    =q:15,20-21 q:8-10 q:11-12,14
ee.vmin.s32                     8e2064    =q:15,20-21 q:8-10 q:11-12,14
ee.vmin.s8                      8e2074    =q:15,20-21 q:8-10 q:11-12,14
ee.vmul.s16                     8e2084    =q:15,20-21 q:8-10 q:11-12,14
ee.vmulas.s16.accx              1a0084    q:8-10 q:11-12,14
ee.vmulas.s16.qacc              1a2084    q:8-10 q:11-12,14
ee.vmulas.s16.qacc.ld.ip        f001000e  =q:19,24-25 +a:4-7 s*16:8-11,26-27 q:14-15,0 q:23,12-13
ee.vmulas.s16.qacc.ld.xp        f011000e  =q:19,24-25 +a:4-7 a:8-11 q:14-15,0 q:23,12-13
ee.vmulas.s8.accx               1a00c4    q:8-10 q:11-12,14
ee.vmulas.s8.accx.ld.ip         f002000e  =q:19,24-25 +a:4-7 s*16:8-11,26-27 q:14-15,0 q:23,12-13
ee.vmulas.s8.accx.ld.ip.qup     2000000e  =q:19,24-25 +a:4-7 s*16:8-11,26-27 q:14-15,0 q:23,12-13 +q:20-22 q:16-18
ee.vmulas.s8.qacc               1a20c4    q:8-10 q:11-12,14
ee.vmulas.s8.qacc.ld.xp         f013000e  =q:19,24-25 +a:4-7 a:8-11 q:14-15,0 q:23,12-13
ee.vsl.32                       cd3f04    =q:4-6 q:15,20-21
ee.vsmulas.s16.qacc             8e20c4    q:8-10 q:11-12,14 u:15,20-21
ee.vsmulas.s16.qacc.ld.incp     e0700c0e  =q:19,24-25 +a:4-7 q:14-15,0 q:23,12-13 u:16-18
ee.vsr.32                       cd3f84    =q:4-6 q:15,20-21
ee.vst.128.ip                   8a0004    q:15,20-21 +a:4-7 s*16:8-14,22
ee.vst.128.xp                   8d7004    q:15,20-21 +a:4-7 a:8-11
ee.vst.l.64.ip                  840004    q:15,20-21 +a:4-7 s*8:8-14,22
ee.vsubs.s32                    8e20e4    =q:15,20-21 q:8-10 q:11-12,14
ee.vunzip.16                    cc0384    +q:12-14 +q:15,20-21
ee.vunzip.8                     cc03a4    +q:12-14 +q:15,20-21
ee.vzip.16                      cc03b4    +q:12-14 +q:15,20-21
ee.vzip.32                      cc03c4    +q:12-14 +q:15,20-21
ee.vzip.8                       cc03d4    +q:12-14 +q:15,20-21
ee.zero.accx                    250804
ee.zero.q                       cd7fa4    =q:15,20-21
ee.zero.qacc                    250844
rur.accx_0                      e30000    =a:12-15
wur.sar_byte                    f30d00    a:4-7
mv.qr                           8f0004    =q:15,20-21 q:5,10-11
ld.qr                           cd2004    =q:15,20-21 a:4-7 s*16:8-11
st.qr                           cd6004    q:15,20-21 a:4-7 s*16:8-11
""")
