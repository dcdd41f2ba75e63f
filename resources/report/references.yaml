# What the methods may cite, with BibTeX's fields. Check a new entry against its source.

dimartino2014:
  author: Di Martino, A. and Yan, C.-G. and Li, Q. and Denio, E. and Castellanos, F. X. and Alaerts, K. and others
  year: 2014
  title: "The autism brain imaging data exchange: towards a large-scale evaluation of the intrinsic brain architecture in autism"
  journal: Molecular Psychiatry
  volume: 19
  pages: 659-667
  doi: 10.1038/mp.2013.78

craddock2013:
  author: Craddock, C. and Benhajali, Y. and Chu, C. and Chouinard, F. and Evans, A. and Jakab, A. and others
  year: 2013
  title: "The Neuro Bureau Preprocessing Initiative: open sharing of preprocessed neuroimaging data and derivatives"
  journal: Frontiers in Neuroinformatics
  volume: 7
  doi: 10.3389/conf.fninf.2013.09.00041

vanessen2013:
  author: Van Essen, D. C. and Smith, S. M. and Barch, D. M. and Behrens, T. E. J. and Yacoub, E. and Ugurbil, K.
  year: 2013
  title: "The WU-Minn Human Connectome Project: an overview"
  journal: NeuroImage
  volume: 80
  pages: 62-79
  doi: 10.1016/j.neuroimage.2013.05.041

glasser2013:
  author: Glasser, M. F. and Sotiropoulos, S. N. and Wilson, J. A. and Coalson, T. S. and Fischl, B. and Andersson, J. L. and Xu, J. and Jbabdi, S. and Webster, M. and Polimeni, J. R. and Van Essen, D. C. and Jenkinson, M.
  year: 2013
  title: "The minimal preprocessing pipelines for the Human Connectome Project"
  journal: NeuroImage
  volume: 80
  pages: 105-124
  doi: 10.1016/j.neuroimage.2013.04.127

esteban2019:
  author: Esteban, O. and Markiewicz, C. J. and Blair, R. W. and Moodie, C. A. and Isik, A. I. and Erramuzpe, A. and others
  year: 2019
  title: "fMRIPrep: a robust preprocessing pipeline for functional MRI"
  journal: Nature Methods
  volume: 16
  pages: 111-116
  doi: 10.1038/s41592-018-0235-4

mehta2024:
  author: Mehta, K. and Salo, T. and Madison, T. J. and Adebimpe, A. and Bassett, D. S. and Bertolero, M. and others
  year: 2024
  title: "XCP-D: a robust pipeline for the post-processing of fMRI data"
  journal: Imaging Neuroscience
  volume: 2
  pages: 1-26
  doi: 10.1162/imag_a_00257

waller2022:
  author: Waller, L. and Erk, S. and Pozzi, E. and Toenders, Y. J. and Haswell, C. C. and Büttner, M. and others
  year: 2022
  title: "ENIGMA HALFpipe: interactive, reproducible, and efficient analysis for resting-state and task-based fMRI data"
  journal: Human Brain Mapping
  volume: 43
  pages: 2727-2742
  doi: 10.1002/hbm.25829

wang2024:
  author: Wang, H.-T. and Meisler, S. L. and Sharmarke, H. and Clarke, N. and Gensollen, N. and Markiewicz, C. J. and Paugam, F. and Thirion, B. and Bellec, P.
  year: 2024
  title: "Continuous evaluation of denoising strategies in resting-state fMRI connectivity using fMRIPrep and Nilearn"
  journal: PLOS Computational Biology
  volume: 20
  pages: e1011942
  doi: 10.1371/journal.pcbi.1011942

glasser2016:
  author: Glasser, M. F. and Coalson, T. S. and Robinson, E. C. and Hacker, C. D. and Harwell, J. and Yacoub, E. and Ugurbil, K. and Andersson, J. and Beckmann, C. F. and Jenkinson, M. and Smith, S. M. and Van Essen, D. C.
  year: 2016
  title: "A multi-modal parcellation of human cerebral cortex"
  journal: Nature
  volume: 536
  pages: 171-178
  doi: 10.1038/nature18933

gordon2016:
  author: Gordon, E. M. and Laumann, T. O. and Adeyemo, B. and Huckins, J. F. and Kelley, W. M. and Petersen, S. E.
  year: 2016
  title: "Generation and evaluation of a cortical area parcellation from resting-state correlations"
  journal: Cerebral Cortex
  volume: 26
  pages: 288-303
  doi: 10.1093/cercor/bhu239

fan2016:
  author: Fan, L. and Li, H. and Zhuo, J. and Zhang, Y. and Wang, J. and Chen, L. and Yang, Z. and Chu, C. and Xie, S. and Laird, A. R. and Fox, P. T. and Eickhoff, S. B. and Yu, C. and Jiang, T.
  year: 2016
  title: "The Human Brainnetome Atlas: a new brain atlas based on connectional architecture"
  journal: Cerebral Cortex
  volume: 26
  pages: 3508-3526
  doi: 10.1093/cercor/bhw157

schaefer2018:
  author: Schaefer, A. and Kong, R. and Gordon, E. M. and Laumann, T. O. and Zuo, X.-N. and Holmes, A. J. and Eickhoff, S. B. and Yeo, B. T. T.
  year: 2018
  title: "Local-global parcellation of the human cerebral cortex from intrinsic functional connectivity MRI"
  journal: Cerebral Cortex
  volume: 28
  pages: 3095-3114
  doi: 10.1093/cercor/bhx179

tian2020:
  author: Tian, Y. and Margulies, D. S. and Breakspear, M. and Zalesky, A.
  year: 2020
  title: "Topographic organization of the human subcortex unveiled with functional connectivity gradients"
  journal: Nature Neuroscience
  volume: 23
  pages: 1421-1432
  doi: 10.1038/s41593-020-00711-6

tzourio2002:
  author: Tzourio-Mazoyer, N. and Landeau, B. and Papathanassiou, D. and Crivello, F. and Etard, O. and Delcroix, N. and Mazoyer, B. and Joliot, M.
  year: 2002
  title: "Automated anatomical labeling of activations in SPM using a macroscopic anatomical parcellation of the MNI MRI single-subject brain"
  journal: NeuroImage
  volume: 15
  pages: 273-289
  doi: 10.1006/nimg.2001.0978

desikan2006:
  author: Desikan, R. S. and Ségonne, F. and Fischl, B. and Quinn, B. T. and Dickerson, B. C. and Blacker, D. and Buckner, R. L. and Dale, A. M. and Maguire, R. P. and Hyman, B. T. and Albert, M. S. and Killiany, R. J.
  year: 2006
  title: "An automated labeling system for subdividing the human cerebral cortex on MRI scans into gyral based regions of interest"
  journal: NeuroImage
  volume: 31
  pages: 968-980
  doi: 10.1016/j.neuroimage.2006.01.021

craddock2012:
  author: Craddock, R. C. and James, G. A. and Holtzheimer, P. E. and Hu, X. P. and Mayberg, H. S.
  year: 2012
  title: "A whole brain fMRI atlas generated via spatially constrained spectral clustering"
  journal: Human Brain Mapping
  volume: 33
  pages: 1914-1928
  doi: 10.1002/hbm.21333

ji2019:
  author: Ji, J. L. and Spronk, M. and Kulkarni, K. and Repovš, G. and Anticevic, A. and Cole, M. W.
  year: 2019
  title: "Mapping the human brain's cortical-subcortical functional network organization"
  journal: NeuroImage
  volume: 185
  pages: 35-57
  doi: 10.1016/j.neuroimage.2018.10.006

varoquaux2010:
  author: Varoquaux, G. and Baronnet, F. and Kleinschmidt, A. and Fillard, P. and Thirion, B.
  year: 2010
  title: "Detection of brain functional-connectivity difference in post-stroke patients using group-level covariance modeling"
  booktitle: Medical Image Computing and Computer-Assisted Intervention (MICCAI)
  volume: 6361
  pages: 200-208
  doi: 10.1007/978-3-642-15705-9_25

ledoit2004:
  author: Ledoit, O. and Wolf, M.
  year: 2004
  title: "A well-conditioned estimator for large-dimensional covariance matrices"
  journal: Journal of Multivariate Analysis
  volume: 88
  pages: 365-411
  doi: 10.1016/S0047-259X(03)00096-4

shen2017:
  author: Shen, X. and Finn, E. S. and Scheinost, D. and Rosenberg, M. D. and Chun, M. M. and Papademetris, X. and Constable, R. T.
  year: 2017
  title: "Using connectome-based predictive modeling to predict individual behavior from brain connectivity"
  journal: Nature Protocols
  volume: 12
  pages: 506-518
  doi: 10.1038/nprot.2016.178

pakravan2026:
  author: Pakravan, M.
  year: 2026
  title: "A multi-level fuzzy explainable prototype network for sex classification across brain atlases"
  journal: Iranian Journal of Fuzzy Systems
  doi: 10.22111/ijfs.2026.54363.9632

khodabandehloo2025:
  author: Khodabandehloo, B. and Rajimehr, R.
  year: 2025
  title: "Deep learning inductive biases for fMRI time series classification during resting-state and movie-watching"
  journal: arXiv:2509.16973
  doi: 10.48550/arXiv.2509.16973

liu2024:
  author: Liu, J. and Wang, F. and Ji, J.
  year: 2024
  title: "Concept-level causal explanation method for brain function network classification"
  booktitle: Proceedings of the International Joint Conference on Artificial Intelligence (IJCAI)

johnson2007:
  author: Johnson, W. E. and Li, C. and Rabinovic, A.
  year: 2007
  title: "Adjusting batch effects in microarray expression data using empirical Bayes methods"
  journal: Biostatistics
  volume: 8
  pages: 118-127
  doi: 10.1093/biostatistics/kxj037

akiba2019:
  author: Akiba, T. and Sano, S. and Yanase, T. and Ohta, T. and Koyama, M.
  year: 2019
  title: "Optuna: a next-generation hyperparameter optimization framework"
  booktitle: Proceedings of the 25th ACM SIGKDD International Conference on Knowledge Discovery & Data Mining
  pages: 2623-2631
  doi: 10.1145/3292500.3330701

benjamini1995:
  author: Benjamini, Y. and Hochberg, Y.
  year: 1995
  title: "Controlling the false discovery rate: a practical and powerful approach to multiple testing"
  journal: Journal of the Royal Statistical Society, Series B
  volume: 57
  pages: 289-300
  doi: 10.1111/j.2517-6161.1995.tb02031.x

winkler2014:
  author: Winkler, A. M. and Ridgway, G. R. and Webster, M. A. and Smith, S. M. and Nichols, T. E.
  year: 2014
  title: "Permutation inference for the general linear model"
  journal: NeuroImage
  volume: 92
  pages: 381-397
  doi: 10.1016/j.neuroimage.2014.01.060

hemerik2020:
  author: Hemerik, J. and Goeman, J. J. and Finos, L.
  year: 2020
  title: "Robust testing in generalized linear models by sign flipping score contributions"
  journal: Journal of the Royal Statistical Society Series B
  volume: 82
  pages: 841-864
  doi: 10.1111/rssb.12369

winkler2015:
  author: Winkler, A. M. and Webster, M. A. and Vidaurre, D. and Nichols, T. E. and Smith, S. M.
  year: 2015
  title: "Multi-level block permutation"
  journal: NeuroImage
  volume: 123
  pages: 253-268
  doi: 10.1016/j.neuroimage.2015.05.092

zalesky2010:
  author: Zalesky, A. and Fornito, A. and Bullmore, E. T.
  year: 2010
  title: "Network-based statistic: identifying differences in brain networks"
  journal: NeuroImage
  volume: 53
  pages: 1197-1207
  doi: 10.1016/j.neuroimage.2010.06.041

adebayo2018:
  author: Adebayo, J. and Gilmer, J. and Muelly, M. and Goodfellow, I. and Hardt, M. and Kim, B.
  year: 2018
  title: "Sanity checks for saliency maps"
  journal: Advances in Neural Information Processing Systems
  volume: 31
  doi: 10.48550/arXiv.1810.03292

alexanderbloch2018:
  author: Alexander-Bloch, A. F. and Shou, H. and Liu, S. and Satterthwaite, T. D. and Glahn, D. C. and Shinohara, R. T. and Vandekar, S. N. and Raznahan, A.
  year: 2018
  title: "On testing for spatial correspondence between maps of human brain structure and function"
  journal: NeuroImage
  volume: 178
  pages: 540-551
  doi: 10.1016/j.neuroimage.2018.05.070

molder2021:
  author: Mölder, F. and Jablonski, K. P. and Letcher, B. and Hall, M. B. and Tomkins-Tinch, C. H. and Sochat, V. and Forster, J. and Lee, S. and Twardziok, S. O. and Kanitz, A. and Wilm, A. and Holtgrewe, M. and Rahmann, S. and Nahnsen, S. and Köster, J.
  year: 2021
  title: "Sustainable data analysis with Snakemake"
  journal: F1000Research
  volume: 10
  pages: 33
  doi: 10.12688/f1000research.29032.2

shen2013:
  author: Shen, X. and Tokoglu, F. and Papademetris, X. and Constable, R. T.
  title: "Groupwise whole-brain parcellation from resting-state fMRI data for network node identification"
  journal: NeuroImage
  year: 2013
  volume: 82
  pages: 403-415
  doi: 10.1016/j.neuroimage.2013.05.081

breiman1996:
  author: Breiman, L.
  year: 1996
  title: "Stacked regressions"
  journal: Machine Learning
  volume: 24
  pages: 49-64
  doi: 10.1007/BF00117832
vovk2015:
  author: Vovk, V.
  year: 2015
  title: "Cross-conformal predictors"
  journal: Annals of Mathematics and Artificial Intelligence
  volume: 74
  pages: 9-28
  doi: 10.1007/s10472-013-9368-4
